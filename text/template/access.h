/* Reaching into values. What is not there is undefined; reaching into the undefined is an error. */
#pragma once

#include "text/template/value.h"

/* subject.name: a method, or else an item. */
bool access_attribute(Run *run, Value subject, Span name, Value *out);

/* subject[key]: an item, or else a method. */
bool access_item(Run *run, Value subject, Value key, Value *out);

/* subject[start:stop:step] */
bool access_slice(Run *run, Value subject, const Value bounds[3], Value *out);

/* Follows a filter's `attribute`, such as "function.name" or 0. One that is not given leads to `subject`. */
bool access_path(Run *run, Value subject, Value path, Value *out);
