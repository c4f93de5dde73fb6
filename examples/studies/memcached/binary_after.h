/* Follows that decoder, and takes its place. */
#undef try_read_command_binary
#undef resp_start
#undef conn_set_state
#undef dispatch_bin_command

extern __thread bool parser_has_failed;

static intptr_t find_packet(void *argument)
{
    static conn stand_in;
    const struct job *job = argument;
    stand_in.rcurr = (char *)job->input;
    stand_in.rbytes = job->size;
    stand_in.sfd = job->option >> 4;
    settings.verbose = job->option & 15;
    decoded = job->reply;
    decoded->outcome = decode_packet(&stand_in);
    decoded->header = stand_in.binary_header;
    return sizeof *decoded;
}

int try_read_command_binary(conn *c)
{
    struct job job = {c->rcurr, c->rbytes, c->sfd << 4 | (settings.verbose & 15)};
    const struct packet *packet = parse_elsewhere(find_packet, job);
    if (packet && packet->outcome == 0)
        return 0;
    size_t size = packet ? sizeof packet->header + packet->header.request.extlen + packet->header.request.keylen : 0;
    if (!packet || (packet->outcome > 0 && size > job.size)) {
        if (packet)
            distrust_parser();
        return parser_has_failed = true;
    }
    if (packet->outcome < 0 || !resp_start(c)) {
        conn_set_state(c, conn_closing);
        return -1;
    }
    _Alignas(8) char request[2 * sizeof packet->header];
    memcpy(request + sizeof packet->header, packet->extras, sizeof packet->extras);
    c->binary_header = packet->header;
    c->cmd = packet->header.request.opcode, c->keylen = packet->header.request.keylen;
    c->opaque = packet->header.request.opaque, c->cas = 0, c->last_cmd_time = current_time;
    c->rcurr += size, c->rbytes -= size;
    dispatch_bin_command(c, request);
    return 1;
}
