#include "base.h"

#include <cstdarg>
#include <cstdio>

static std::string format_list(const char* pattern, va_list arguments) {
  char text[2048];
  vsnprintf(text, sizeof text, pattern, arguments);
  return text;
}

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

void fail(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  Fault fault{format_list(pattern, arguments)};
  va_end(arguments);
  throw fault;
}
