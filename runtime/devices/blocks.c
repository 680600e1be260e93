
/* A generated kernel as a function of one block, whose first two arguments count the items and the
 * blocks. It shares the items out as `threads.c` does. */
#define LG_IN_BLOCKS(entry)                                                      \
    void entry##_block(const lg_word *words, i64 block) {                        \
        const i64 size = words[0].integer / words[1].integer;                    \
        const i64 larger = words[0].integer % words[1].integer;                  \
        const i64 begin = block * size + (block < larger ? block : larger);      \
        entry(words + 2, block, begin, begin + size + (block < larger));         \
    }

