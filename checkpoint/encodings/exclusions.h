/* The modules that a quantization's config says were left in floats. They matter only to a plan that is made
 * with no weights at hand, since the files have the last word. */
#pragma once

#include "model/model.h"
#include "json/reader.h"

/* The layers' matrices that the config's list names, as the middle layer goes. */
PartSet exclusions_find(ConfigReader *reader, const Model *model);
