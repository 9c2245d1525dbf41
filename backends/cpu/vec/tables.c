#include "vec/tables.h"

int8_t tsv_compress_order[256][8];
int8_t tsv_expand_order[256][8];

const uint8_t tsv_doubled_bits[16] = {0x00, 0x03, 0x0c, 0x0f, 0x30, 0x33, 0x3c, 0x3f,
                                      0xc0, 0xc3, 0xcc, 0xcf, 0xf0, 0xf3, 0xfc, 0xff};

__attribute__((constructor)) static void fill_tables(void) {
  for (int bits = 0; bits < 256; bits++) {
    int8_t packed = 0;
    for (int8_t place = 0; place < 8; place++) {
      tsv_expand_order[bits][place] = -1;
      if (!(bits >> place & 1)) continue;
      tsv_compress_order[bits][packed] = place;
      tsv_expand_order[bits][place] = packed++;
    }
  }
}
