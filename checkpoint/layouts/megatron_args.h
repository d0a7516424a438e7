/* The training arguments in a Megatron-LM file, in the terms of config.json. */
#pragma once

#include "json/reader.h"

/* Both read the facts that torch_scan gives. This refuses what would change the maths and is not built. */
void megatron_args_check(ConfigReader *facts);

/* The caller owns the result, also after a fault. */
json_t *megatron_args_translate(ConfigReader *facts);
