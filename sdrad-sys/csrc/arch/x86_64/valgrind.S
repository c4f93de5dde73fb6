/* Host: asks valgrind whether it is there, by the client request of its valgrind.h. */
#include "asm.h"

#define RUNNING_ON_VALGRIND 0x1001

/* On a real CPU the rotations and the exchange do nothing. valgrind puts its answer in rdx. */
begin sdrad_is_on_valgrind
    lea rax, [rsp - 48]
    mov qword ptr [rax], RUNNING_ON_VALGRIND
    xor edx, edx
    rol rdi, 3
    rol rdi, 13
    rol rdi, 61
    rol rdi, 51
    xchg rbx, rbx
    test edx, edx
    setnz al
    ret
finish sdrad_is_on_valgrind
