# Writes OUTPUT, a C file that defines a digest of FILES. Hosts compare it, and not their programs' bytes, so that
# builds for unlike processors may share a cluster.
foreach(file ${FILES})
  file(SHA256 ${file} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE ${OUTPUT} "#include \"worker/edition.h\"\nconst Edition EDITION = {LLM_VERSION \"+${digest}\"};\n")
