// The single io_uring instance that each of these programs uses.
#pragma once
#include <err.h>
#include <liburing.h>

static struct io_uring ring;

static inline void open_ring(unsigned entries) {
  unsigned flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_CLAMP;
  if (io_uring_queue_init(entries, &ring, flags)) errx(1, "io_uring is not available");
}

// Thousands of connections can fill the submission queue within one batch, so this flushes it when
// it is full.
static inline struct io_uring_sqe *next_sqe(void) {
  struct io_uring_sqe *sqe;
  while (!(sqe = io_uring_get_sqe(&ring))) io_uring_submit(&ring);
  return sqe;
}
