/*
 * Host: accesses memory that a domain may have unmapped or truncated. After a
 * fault in any of these functions, signal.c continues at sdrad_copy_failed.
 */
#include "asm.h"

/*
 * Its loads come before any later access, and its stores after any earlier one, as on x86-64.
 *
 * In: x0 = to, x1 = from, x2 = length. Out: w0 = 1.
 */
begin sdrad_copy
    dmb ish
    b 2f
1:  ldp q0, q1, [x1], 32
    stp q0, q1, [x0], 32
2:  subs x2, x2, 32
    b.hs 1b
    add x2, x2, 32
    b 4f
    /* An aligned word must not be torn. */
3:  ldr x9, [x1], 8
    str x9, [x0], 8
4:  subs x2, x2, 8
    b.hs 3b
    tbz x2, 2, 5f
    ldr w9, [x1], 4
    str w9, [x0], 4
5:  tbz x2, 1, 6f
    ldrh w9, [x1], 2
    strh w9, [x0], 2
6:  tbz x2, 0, 7f
    ldrb w9, [x1]
    strb w9, [x0]
7:  dmb ishld
    mov w0, 1
    ret

/* In: x0 = a 32-bit word, w1 = the expected value, w2 = the new one. Out: w0 = 1 on a match. */
label sdrad_compare_exchange
    hint 34
1:  ldaxr w9, [x0]
    cmp w9, w1
    b.ne 2f
    stlxr w10, w2, [x0]
    cbnz w10, 1b
2:  cset w0, eq
    ret

/*
 * Finds the first block of 64 bytes that holds an aligned 32-bit value.
 *
 * In: x0 = start, x1 = end, both aligned to 64, w2 = the value. Out: x0 = the block, or end.
 */
label sdrad_find
    hint 34
    dup v0.4s, w2
    sub x0, x0, 64
1:  add x0, x0, 64
    cmp x0, x1
    b.hs 2f
    ld1 {v1.4s - v4.4s}, [x0]
    .irp n, 1, 2, 3, 4
    cmeq v\n\().4s, v\n\().4s, v0.4s
    .endr
    orr v1.16b, v1.16b, v2.16b
    orr v3.16b, v3.16b, v4.16b
    orr v1.16b, v1.16b, v3.16b
    umaxv s1, v1.4s
    fmov w9, s1
    cbz w9, 1b
2:  ret

label sdrad_copy_failed
    mov x0, 0
    ret
finish sdrad_copy
