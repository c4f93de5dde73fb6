// Go: runs goroutines and the collector on threads that its constructor starts, and recovers from a nil pointer.
// Packages: golang-go
#include "program.h"

long go_sum(int workers);
int go_recovers(void);

ENTRY {
    printf("sum %ld, recovered %d\n", go_sum(8), go_recovers());
    return 0;
}
