/* Runs on the host and inside a domain. libjpeg's default error handler exits. */
#include "bytes.h"

#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>

#include <jpeglib.h>

struct bytes shim_jpeg_encode(const unsigned char *rgb, unsigned width, unsigned height) {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    unsigned char *data = NULL;
    unsigned long size = 0;

    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &data, &size);
    jpeg.image_width = width;
    jpeg.image_height = height;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);

    jpeg_start_compress(&jpeg, TRUE);
    for (size_t y = 0; y < height; y++) {
        JSAMPROW row = (JSAMPROW)rgb + y * width * 3;
        jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (struct bytes){data, size};
}

static void jump_out(j_common_ptr jpeg) {
    longjmp(*(jmp_buf *)jpeg->client_data, 1);
}

static bool read_image(j_decompress_ptr jpeg, unsigned char *rgb, size_t capacity) {
    jpeg_read_header(jpeg, TRUE);
    jpeg_start_decompress(jpeg);
    size_t stride = (size_t)jpeg->output_width * jpeg->output_components;
    if (jpeg->output_height * stride != capacity)
        return false;
    for (size_t y = 0; y < jpeg->output_height; y++) {
        JSAMPROW row = rgb + y * stride;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    return jpeg_finish_decompress(jpeg);
}

/* Without `recover` the default handler stays, so an error calls `exit(1)`. */
bool shim_jpeg_decode(const unsigned char *data, size_t size, unsigned char *rgb, size_t capacity,
                      bool recover) {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf on_error;
    volatile bool decoded = false;

    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_decompress(&jpeg);
    jpeg.client_data = &on_error;
    if (recover)
        errors.error_exit = jump_out;
    if (!setjmp(on_error)) {
        jpeg_mem_src(&jpeg, data, size);
        decoded = read_image(&jpeg, rgb, capacity);
    }
    jpeg_destroy_decompress(&jpeg);
    return decoded;
}
