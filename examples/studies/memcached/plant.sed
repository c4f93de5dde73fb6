# The planted bug: a body that is shorter than its key gives a negative length, which reaches memcpy.
/^int try_read_command_binary(/,/^}/s/extlen >.*);/MIN((int)req->request.bodylen - keylen, BIN_MAX_EXTLEN));/
/^int try_read_command_binary(/i #include <sys/param.h>
