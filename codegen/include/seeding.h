/* How generators make a state of an integer seed. See `streams.h`. */

//: seed_twister
/* As `RandomState` does: Knuth's multiplier, as in the twister's reference code. */
static void lg_seed_twister(void *state, i64 layout, i64 seed) { /* for lg_twister */
    u32 *const w = lg_words_of(state, layout);
    w[0] = (u32)seed;
    for (u32 k = 1; k < LG_WORDS; ++k) w[k] = 1812433253u * (w[k - 1] ^ w[k - 1] >> 30) + k;
    *lg_place_of(state, layout) = LG_WORDS;
}

//: seed_legacy
static inline void lg_seed_legacy(void *state, i64 layout, void *put_by, i64 seed) {
    lg_seed_twister(state, layout, seed);
    *(lg_spare *)put_by = (lg_spare){0, 0.0}; /* of lg_polar */
}

//: seed_python
/* As `random` does: the seed's one or two words are stirred into a fixed state, twice round. */
static void lg_seed_python(void *state, i64 layout, i64 seed) {
    const u32 key[2] = {(u32)seed, (u32)(seed >> 32)}, length = key[1] ? 2 : 1;
    u32 *const w = lg_words_of(state, layout), at = 1;
    lg_seed_twister(state, layout, 19650218);
    for (u32 step = 0; step < 2 * LG_WORDS - 1; ++step) {
        const u32 before = w[at - 1] ^ w[at - 1] >> 30, part = step & (length - 1);
        if (step < LG_WORDS) w[at] = (w[at] ^ before * 1664525u) + key[part] + part;
        else w[at] = (w[at] ^ before * 1566083941u) - at;
        if (++at == LG_WORDS) w[0] = w[LG_WORDS - 1], at = 1;
    }
    w[0] = 0x80000000u;
}

//: seed_pcg64
/* As `default_rng` does: a `SeedSequence` hashes the seed into a pool, and that into a state. */
static inline u32 lg_hashed(u32 word, u32 *factor, u32 step) {
    word ^= *factor;
    word *= *factor *= step;
    return word ^ word >> 16;
}

static void lg_seed_pcg64(void *state, i64 layout, i64 seed) {
    u32 pool[4] = {(u32)seed, (u32)(seed >> 32)}, factor = 0x43b0d7e5u;
    for (int k = 0; k < 4; ++k) pool[k] = lg_hashed(pool[k], &factor, 0x931e8875u);
    for (int from = 0; from < 4; ++from)
        for (int to = 0; to < 4; ++to) {
            if (to == from) continue;
            const u32 hashed = lg_hashed(pool[from], &factor, 0x931e8875u);
            const u32 mixed = 0xca01f9ddu * pool[to] - 0x4973f715u * hashed;
            pool[to] = mixed ^ mixed >> 16;
        }
    u64 made[4] = {0};
    factor = 0x8b51f9ddu;
    for (int k = 0; k < 8; ++k)
        made[k / 2] |= (u64)lg_hashed(pool[k % 4], &factor, 0x58f38dedu) << k % 2 * 32;
    lg_pcg64_state *const s = state;
    *s = (lg_pcg64_state){0};
    s->increment_low = made[3] << 1 | 1, s->increment_high = made[2] << 1 | made[3] >> 63;
    s->low = s->increment_low + made[1];
    s->high = s->increment_high + made[0] + (s->low < made[1]);
    lg_pcg64(s);
}
