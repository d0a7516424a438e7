llm_program(llm-cluster
  SOURCES answer.c
          batch.c
          bench.c
          bench_input.c
          bench_round.c
          chat.c
          doctor/doctor.c
          doctor/feeding.c
          doctor/probes.c
          doctor/verdicts.c
          generate.c
          input.c
          inspect.c
          interrupt.c
          keygen.c
          launch/child.c
          launch/cluster.c
          launch/command_lines.c
          launch/hosts.c
          launch/keeper.c
          launch/network.c
          launch/plan.c
          launch/programs.c
          launch/roll_call.c
          launch/secrets.c
          launch/words.c
          main.c
          output.c
          perplexity.c
          plan.c
          progress.c
          prompt.c
          prompt_line.c
          prompt_options.c
          quantize.c
          reshard.c
          run.c
          serve.c
          session.c
          site.c
          status.c
          tokenize.c
  LINK llm_checkpoint llm_common llm_cuda_loader llm_engine llm_json llm_mpi_facts llm_proto llm_quantizer
       llm_text llmclient)
install(TARGETS llm-cluster)
