llm_program(llm-cluster
  SOURCES answer.c
          batch.c
          bench.c
          chat.c
          generate.c
          input.c
          interrupt.c
          launch/child.c
          launch/cluster.c
          launch/command_lines.c
          launch/hosts.c
          launch/keeper.c
          launch/plan.c
          launch/words.c
          main.c
          output.c
          perplexity.c
          progress.c
          prompt.c
          run.c
          serve.c
          session.c
          status.c
          tokenize.c
  LINK llm_common llm_cuda_loader llm_json llm_proto llm_text llmclient)
install(TARGETS llm-cluster)
