/* After a crash of the parser, the connection gets the replies that it is owed, and is closed. */
extern __thread bool parser_has_failed;

static int read_command_or_close(conn *c)
{
    int outcome = c->try_read_command(c);
    if (parser_has_failed) {
        parser_has_failed = false;
        c->rbytes = 0;
        c->close_after_write = true;
        conn_set_state(c, conn_mwrite);
    }
    return outcome;
}
