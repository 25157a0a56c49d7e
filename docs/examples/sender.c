/* Send a file of 8-bit B-scans, each of DEPTH rows of ASCANS pixels, with libzmq alone.
 *
 *     cc sender.c -o sender -lzmq
 *     ./sender FILE NAME DEPTH ASCANS [URL]
 */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#define MAX_NAME 255

/* The little of msgpack that a header needs. Each returns the end of what it wrote. */
static uint8_t *put_text(uint8_t *at, const char *text) {
    size_t length = strlen(text);
    *at++ = 0xd9; /* str 8 */
    *at++ = (uint8_t)length;
    memcpy(at, text, length);
    return at + length;
}

static uint8_t *put_number(uint8_t *at, uint32_t number) {
    *at++ = 0xce; /* uint 32, big-endian */
    for (int shift = 24; shift >= 0; shift -= 8) *at++ = (uint8_t)(number >> shift);
    return at;
}

/* Opens a map of the three fields that every message has, and `more` others. */
static uint8_t *put_start(uint8_t *at, const char *type, const char *volume, int more) {
    *at++ = (uint8_t)(0x80 | (3 + more));
    at = put_number(put_text(at, "v"), 1);
    at = put_text(put_text(at, "type"), type);
    return put_text(put_text(at, "volume"), volume);
}

static void check(int is_well, const char *what) {
    if (is_well) return;
    fprintf(stderr, "%s: %s\n", what, zmq_strerror(errno));
    exit(1);
}

static void send_part(void *socket, const void *part, size_t size, int flags) {
    check(zmq_send(socket, part, size, flags) >= 0, "send");
}

int main(int argc, char **argv) {
    int depth = argc > 4 ? atoi(argv[3]) : 0, ascans = argc > 4 ? atoi(argv[4]) : 0, on = 1;
    if (depth < 16 || ascans < 16 || strlen(argv[2]) > MAX_NAME) {
        fprintf(stderr, "usage: %s FILE NAME DEPTH ASCANS [URL]\n", argv[0]);
        return 2;
    }
    const char *volume = argv[2], *url = argc > 5 ? argv[5] : "tcp://127.0.0.1:5555";
    size_t size = (size_t)depth * (size_t)ascans, got;
    uint8_t header[MAX_NAME + 256], *at, *pixels = malloc(size);
    check(pixels != NULL, "a B-scan's memory");
    FILE *file = fopen(argv[1], "rb");
    check(file != NULL, argv[1]);

    void *context = zmq_ctx_new(), *socket = zmq_socket(context, ZMQ_XPUB);
    /* Wait when the daemon is behind, where a PUB would drop frames. */
    check(zmq_setsockopt(socket, ZMQ_XPUB_NODROP, &on, sizeof on) == 0, "ZMQ_XPUB_NODROP");
    check(zmq_bind(socket, url) == 0, url);
    /* The daemon's subscription: whatever is sent before it is lost. */
    check(zmq_recv(socket, header, sizeof header, 0) >= 0, "receive");

    uint32_t index = 0;
    for (; (got = fread(pixels, 1, size, file)) == size; index++) {
        at = put_start(header, "bscan", volume, 3);
        at = put_number(put_text(at, "index"), index);
        at = put_text(put_text(at, "dtype"), "uint8");
        at = put_text(at, "shape");
        *at++ = 0x92; /* an array of two */
        at = put_number(put_number(at, (uint32_t)depth), (uint32_t)ascans);
        send_part(socket, "bscan", 5, ZMQ_SNDMORE);
        send_part(socket, header, (size_t)(at - header), ZMQ_SNDMORE);
        send_part(socket, pixels, size, 0);
    }
    int is_cut = got > 0 || ferror(file); /* the daemon then reports the last slice as missing */
    at = put_number(put_text(put_start(header, "end", volume, 1), "count"), index + (uint32_t)is_cut);
    send_part(socket, "end", 3, ZMQ_SNDMORE);
    send_part(socket, header, (size_t)(at - header), 0);

    zmq_close(socket);
    zmq_ctx_term(context); /* waits until the last message has left */
    fclose(file);
    free(pixels);
    if (is_cut) fprintf(stderr, "%s ends within a B-scan: are DEPTH and ASCANS right?\n", argv[1]);
    return is_cut;
}
