/* Runs on the host and inside a domain. libpng reports errors by `longjmp`. */
#include "bytes.h"

#include <png.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

struct bytes shim_png_encode(const unsigned char *rgb, unsigned width, unsigned height) {
    char *data = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&data, &size);
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);

    png_init_io(png, file);
    /* libpng stores interlaced rows itself, and others through `memcpy`. */
    png_set_IHDR(png, info, width, height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_ADAM7,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--)
        for (size_t y = 0; y < height; y++)
            png_write_row(png, rgb + y * width * 3);
    png_write_end(png, NULL);

    png_destroy_write_struct(&png, &info);
    fclose(file);
    return (struct bytes){(unsigned char *)data, size};
}

static void read_image(png_structp png, png_infop info, unsigned char *rgb, size_t capacity) {
    png_read_info(png, info);
    size_t height = png_get_image_height(png, info);
    size_t stride = png_get_rowbytes(png, info);
    if (height * stride != capacity)
        png_error(png, "unexpected image size");
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--)
        for (size_t y = 0; y < height; y++)
            png_read_row(png, rgb + y * stride, NULL);
    png_read_end(png, NULL);
}

/* Without `recover` there is no jump buffer, so libpng aborts on an error. */
bool shim_png_decode(const unsigned char *data, size_t size, unsigned char *rgb, size_t capacity,
                     bool recover) {
    FILE *file = fmemopen((void *)data, size, "r");
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    volatile bool decoded = false;

    png_init_io(png, file);
    if (recover) {
        if (setjmp(png_jmpbuf(png)))
            goto done;
    }
    read_image(png, info, rgb, capacity);
    decoded = true;
done:
    png_destroy_read_struct(&png, &info, NULL);
    fclose(file);
    return decoded;
}
