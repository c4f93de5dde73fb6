/* Comes before memcached's decoder of binary requests, which then only fills in a reply. */
#include "isolate.h"

static struct packet {
    int outcome;
    protocol_binary_request_header header;
    char extras[BIN_MAX_EXTLEN];
} *decoded;

int decode_packet(conn *c);
#define try_read_command_binary decode_packet
#define resp_start(c) true
#define conn_set_state(c, state) (void)0
#define dispatch_bin_command(c, bytes) memcpy(decoded->extras, bytes + sizeof decoded->header, BIN_MAX_EXTLEN)
