# Our whole change to nginx's own files.
/^static void ngx_http_wait_request_handler(/i #include "parser.h"
/^ngx_event_process_init(/,/^{/s/^{/& void start_parser(void); start_parser();/
