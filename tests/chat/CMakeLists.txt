llm_program(render-chats SOURCES render.c LINK llm_text)
