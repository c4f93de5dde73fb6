# Our whole change to memcached's own files.
/^int try_read_command_asciiauth(/i #include "text.h"
/^int try_read_command_binary(/i #include "binary_before.h"
/^int try_read_command_binary(/,/^}/s/^}/&\n#include "binary_after.h"/
/^static void drive_machine(.*{$/i #include "close.h"
/case conn_parse_cmd:/,/break/s/c->try_read_command(/read_command_or_close(/
/^static void \*worker_libevent(.*{$/a void start_parser(void); start_parser();
