/* Stands for a copy of sdrad that has started by a protocol of the future. */
__attribute__((used, visibility("hidden"))) void *joined = &joined;

__asm__(".pushsection .note.sdrad, \"a\", %note\n"
        ".balign 4\n"
        ".long 6, 4, 999\n"
        ".asciz \"sdrad\"\n"
        ".balign 4\n"
        ".long joined - .\n"
        ".popsection");
