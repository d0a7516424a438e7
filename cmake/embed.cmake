# Writes OUTPUT, a C file that includes HEADER and defines the string NAME as the text of FILES, one after another.
foreach(file ${FILES})
  file(READ ${file} hex HEX)
  string(APPEND bytes ${hex})
endforeach()
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE ${OUTPUT} "#include \"${HEADER}\"\nconst char ${NAME}[] = {${bytes}0};\n")
