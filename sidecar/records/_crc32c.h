/* CRC-32C, on the CPU's own instruction where it has one. Call crc32c_setup() once, first. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel needs a little-endian CPU. The Python twin will be used instead."
#endif

/* Only the functions marked CRC_TARGET may use the instruction, so one build runs on any CPU. */
#if defined(__GNUC__) && defined(__x86_64__)
#include <cpuid.h>
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2,crc32")))
#define CRC_WORD(crc, word) ((uint32_t)_mm_crc32_u64(crc, word))
#define CRC_BYTE(crc, byte) _mm_crc32_u8(crc, byte)
#define CRC_PRESENT() has_sse42()
static int has_sse42(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_SSE4_2);
}
#elif defined(__GNUC__) && defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#ifdef __clang__
#define CRC_TARGET __attribute__((target("crc")))
#define CRC_WORD(crc, word) __builtin_arm_crc32cd(crc, word)
#define CRC_BYTE(crc, byte) __builtin_arm_crc32cb(crc, byte)
#else
#include <arm_acle.h>
#define CRC_TARGET __attribute__((target("+crc")))
#define CRC_WORD(crc, word) __crc32cd(crc, word)
#define CRC_BYTE(crc, byte) __crc32cb(crc, byte)
#endif
#ifdef __APPLE__
#define CRC_PRESENT() 1
#else
#include <sys/auxv.h>
#define CRC_PRESENT() (getauxval(AT_HWCAP) & (1 << 7)) /* HWCAP_CRC32 */
#endif
#endif

/* crc_table[n][b] is the effect of the byte b followed by n zero bytes. */
static uint32_t crc_table[8][256];

static inline uint64_t crc_load(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, 8);
    return word;
}

static uint32_t crc32c_by_table(uint32_t crc, const uint8_t *data, size_t size) {
    crc = ~crc;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = crc_load(data) ^ crc;
        crc = 0;
        for (int i = 0; i < 8; i++) crc ^= crc_table[7 - i][(word >> 8 * i) & 0xff];
    }
    for (; size; size--) crc = crc_table[0][(crc ^ *data++) & 0xff] ^ (crc >> 8);
    return ~crc;
}

static uint32_t (*crc32c_fastest)(uint32_t, const uint8_t *, size_t) = crc32c_by_table;

#ifdef CRC_TARGET
/* The instruction takes three cycles but can start on every one, so three stretches are summed
   side by side. They are joined by advancing a CRC as though a stretch of zeros followed it. */
#define CRC_STRETCH 512
static uint32_t crc_advance_table[4][256];

static inline uint32_t crc_advance(uint32_t crc) {
    return crc_advance_table[0][crc & 0xff] ^ crc_advance_table[1][(crc >> 8) & 0xff] ^
           crc_advance_table[2][(crc >> 16) & 0xff] ^ crc_advance_table[3][crc >> 24];
}

CRC_TARGET static uint32_t crc32c_by_instruction(uint32_t crc, const uint8_t *data, size_t size) {
    crc = ~crc;
    for (; size >= 3 * CRC_STRETCH; data += 3 * CRC_STRETCH, size -= 3 * CRC_STRETCH) {
        uint32_t second = 0, third = 0;
        for (int i = 0; i < CRC_STRETCH; i += 8) {
            crc = CRC_WORD(crc, crc_load(data + i));
            second = CRC_WORD(second, crc_load(data + CRC_STRETCH + i));
            third = CRC_WORD(third, crc_load(data + 2 * CRC_STRETCH + i));
        }
        crc = crc_advance(crc_advance(crc) ^ second) ^ third;
    }
    for (; size >= 8; data += 8, size -= 8) crc = CRC_WORD(crc, crc_load(data));
    for (; size; size--) crc = CRC_BYTE(crc, *data++);
    return ~crc;
}
#endif

static void crc32c_setup(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int n = 0; n < 8; n++) {
            for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
            crc_table[n][byte] = crc;
        }
    }
#ifdef CRC_TARGET
    if (!CRC_PRESENT()) return;
    static const uint8_t zeros[CRC_STRETCH] = {0};
    for (int i = 0; i < 4; i++)
        for (uint32_t byte = 0; byte < 256; byte++)
            crc_advance_table[i][byte] = ~crc32c_by_table(~(byte << 8 * i), zeros, CRC_STRETCH);
    crc32c_fastest = crc32c_by_instruction;
#endif
}
