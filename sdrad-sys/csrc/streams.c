/* Inside a domain: tells whether C's streams hold output, without writing to any page. */
#include "sdrad.h"

#include <stdio.h>

extern FILE *_IO_list_all;

/* fflush(NULL) takes locks, and each page that it writes is one more for a reset to copy. */
HIDDEN bool sdrad_streams_have_output(void)
{
    for (FILE *stream = _IO_list_all; stream; stream = stream->_chain) {
        /* A wide stream keeps its buffer elsewhere. */
        if (stream->_mode > 0 || stream->_IO_write_ptr > stream->_IO_write_base)
            return true;
    }
    return false;
}
