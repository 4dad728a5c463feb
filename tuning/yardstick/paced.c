// Open-loop HTTP load on 127.0.0.1. Requests fall due on a fixed schedule, BURST at a time, and
// latency is measured from the due time, so it includes any wait for a free or a new connection.
// usage: paced PORT RATE BURST SECONDS ALIAS_FILE
// Prints "ready" once connected, and runs for SECONDS or until its input ends. Then prints JSON, with
// histograms in microseconds of the latency, of how late it noticed that a request was due, and of the
// server's own delay. The kernel times that, from the request's packet to the answer's, so no delay of
// this program's can enter it.
#include "client.h"

#include <errno.h>
#include <linux/net_tstamp.h>
#include <poll.h>
#include <sys/prctl.h>

enum { CONNS = 64, SEND_TAG = CONNS, INPUT_TAG };
// Buckets are exact up to 2 * STEPS microseconds, and then within one part in STEPS.
enum { STEPS = 128, BUCKETS = 32 * STEPS };
static const long PATIENCE_NS = 30000000000L;

// As with a browser, a connection carries one request at a time.
static struct conn {
  int fd, buffered;
  long due;  // zero while idle
  long sent_at;
  char out[MAX_REQUEST], in[4096];
} conns[CONNS];

// Idle connections are reused in FIFO order, so that all of them stay in use.
static struct conn *idle[CONNS];
static long sent, answered, wrong, reconnects, first_alias, start, stop;
static long latency[BUCKETS], lateness[BUCKETS], in_server[BUCKETS];
static int port, request_len, burst;
static double rate;

static void record(long *histogram, long ns) {
  long us = ns / 1000;
  int shift = 0;
  while (us >> shift >= 2 * STEPS) shift++;
  histogram[shift * STEPS + (us >> shift)]++;
}

static void print_histogram(const char *name, const long *histogram) {
  const char *comma = "";
  printf(", \"%s\": [", name);
  for (long k = 0; k < BUCKETS; k++) {
    int shift = k < STEPS ? 0 : k / STEPS - 1;
    if (histogram[k]) printf("%s[%ld, %ld]", comma, (k - shift * STEPS) << shift, histogram[k]), comma = ", ";
  }
  printf("]");
}

static long due_time(long request) { return start + (long)((request - request % burst) * 1e9 / rate); }

static void await_answer(struct conn *c) {
  struct io_uring_sqe *sqe = next_sqe();
  io_uring_prep_poll_add(sqe, c->fd, POLLIN);
  sqe->user_data = c - conns;
}

// Reads without waiting, and sets `at` to the time at which the kernel saw the packet, if it says.
static int read_timed(int fd, char *room, int len, int flags, long *at) {
  char control[256];
  struct msghdr message = {.msg_iov = &(struct iovec){room, len}, .msg_iovlen = 1,
                           .msg_control = control, .msg_controllen = sizeof control};
  int bytes = recvmsg(fd, &message, flags | MSG_DONTWAIT);
  for (struct cmsghdr *it = CMSG_FIRSTHDR(&message); bytes >= 0 && it; it = CMSG_NXTHDR(&message, it)) {
    struct timespec *time = (void *)CMSG_DATA(it);
    if (it->cmsg_level == SOL_SOCKET && it->cmsg_type == SCM_TIMESTAMPING)
      *at = time->tv_sec * 1000000000L + time->tv_nsec;
  }
  return bytes;
}

static void dial(struct conn *c) {
  int on = 1, stamps = SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE |
                       SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_TSONLY;
  struct sockaddr_in server = loopback(0, port);
  c->buffered = 0;
  c->fd = socket(AF_INET, SOCK_STREAM, 0);
  setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(c->fd, SOL_SOCKET, SO_TIMESTAMPING, &stamps, sizeof stamps);
  if (connect(c->fd, (void *)&server, sizeof server)) err(1, "port %d", port);
}

// Aliases are taken in the file's order, so that one pass warms a cache with them all.
static void ask(struct conn *c) {
  memcpy(c->out + ALIAS_AT, aliases[(first_alias + sent) % alias_count], ALIAS_LEN);
  c->due = due_time(sent++);
  queue_send(c->fd, c->out, request_len, SEND_TAG);
}

static void redial(struct conn *c) {
  // Submit any queued send first, or it would go to the new socket that reuses the descriptor.
  io_uring_submit(&ring);
  close(c->fd);
  dial(c);
  reconnects++;
  if (c->due) queue_send(c->fd, c->out, request_len, SEND_TAG);
}

static void on_ready(struct conn *c, int events, long now) {
  long head_len, answered_at = 0;
  if (events & POLLERR) read_timed(c->fd, NULL, 0, MSG_ERRQUEUE, &c->sent_at);
  int bytes = read_timed(c->fd, c->in + c->buffered, sizeof c->in - 1 - c->buffered, 0, &answered_at);
  if (bytes < 0 && errno == EAGAIN) return await_answer(c);
  if (bytes <= 0) redial(c);
  else c->buffered += bytes;
  c->in[c->buffered] = 0;
  char *end = answer_end(c->in, c->in + c->buffered, &head_len);
  if (end) {
    if (!c->due || end != c->in + c->buffered) errx(1, "an answer that was not asked for");
    wrong += !is_redirect(c->in) || !names_alias(c->in, head_len, c->out);
    record(latency, now - c->due);
    if (!c->sent_at) read_timed(c->fd, NULL, 0, MSG_ERRQUEUE, &c->sent_at);
    if (c->sent_at && answered_at > c->sent_at) record(in_server, answered_at - c->sent_at);
    c->due = c->sent_at = c->buffered = 0;
    idle[answered++ % CONNS] = c;
    if (memmem(c->in, head_len, "Connection: close", 17)) redial(c);
  }
  await_answer(c);
}

static void wait_and_read(long ns) {
  struct io_uring_cqe *cqe;
  struct __kernel_timespec wait = {ns / 1000000000, ns % 1000000000};
  unsigned head, seen = 0;
  io_uring_submit_and_wait_timeout(&ring, &cqe, 1, &wait, 0);
  io_uring_for_each_cqe(&ring, head, cqe) {
    long now = now_ns();
    seen++;
    // A failed send needs no handling, because the read on that connection fails too.
    if (cqe->user_data < CONNS) on_ready(conns + cqe->user_data, cqe->res, now);
    else if (cqe->user_data == INPUT_TAG && now < stop) stop = now;
  }
  io_uring_cq_advance(&ring, seen);
}

static void run(void) {
  for (long noticed = 0;;) {
    long now = now_ns();
    for (; due_time(noticed) <= now && due_time(noticed) < stop; noticed++)
      record(lateness, now - due_time(noticed));
    while (sent < noticed && sent - answered < CONNS) ask(idle[sent % CONNS]);
    int is_over = due_time(noticed) >= stop;
    if (is_over && answered == noticed) return;
    if (now > stop + PATIENCE_NS) errx(1, "%ld requests got no answer", noticed - answered);
    // Submit before computing the wait, so that the time spent sending does not delay the next
    // request.
    if (io_uring_sq_ready(&ring)) io_uring_submit(&ring);
    long left = is_over ? 100000000 : due_time(noticed) - now_ns();
    wait_and_read(left > 0 ? left : 0);
  }
}

int main(int argc, char **argv) {
  if (argc != 6) return 2;
  port = atoi(argv[1]), rate = atof(argv[2]), burst = atoi(argv[3]);
  if (rate <= 0 || burst < 1) return 2;
  map_aliases(argv[5]);
  first_alias = now_ns() % alias_count;
  prctl(PR_SET_TIMERSLACK, 1);
  open_ring(512);
  for (struct conn *c = conns; c < conns + CONNS; c++) {
    request_len = snprintf(c->out, sizeof c->out, TEMPLATE, "keep-alive");
    dial(c);
    await_answer(c);
    idle[c - conns] = c;
  }
  struct io_uring_sqe *sqe = next_sqe();
  io_uring_prep_poll_add(sqe, STDIN_FILENO, POLLIN);
  sqe->user_data = INPUT_TAG;
  io_uring_submit(&ring);
  // Give the server time to accept the connections.
  usleep(20000);
  puts("ready");
  fflush(stdout);

  start = now_ns(), stop = start + atof(argv[4]) * 1e9;
  clock_t cpu = clock();
  run();
  printf("{\"seconds\": %f, \"cpu_seconds\": %f, \"wrong\": %ld, \"reconnects\": %ld", (now_ns() - start) / 1e9,
         (double)(clock() - cpu) / CLOCKS_PER_SEC, wrong, reconnects);
  print_histogram("latency", latency);
  print_histogram("lateness", lateness);
  print_histogram("in_server", in_server);
  puts("}");
}
