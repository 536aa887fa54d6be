#include "tilecast/status.h"

#include "runtime/support/error.h"

const char* tilecast_last_error() { return tilecast::runtime::last_error(); }

const char* tilecast_version() { return TILECAST_VERSION; }
