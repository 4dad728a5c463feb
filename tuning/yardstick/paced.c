// Open-loop HTTP load on 127.0.0.1. Requests fall due on a fixed schedule, BURST at a time, and
// latency is measured from the due time, so it includes any wait for a free or a new connection.
// usage: paced PORT RATE BURST SECONDS ALIAS_FILE
// Prints "ready" once connected, and runs for SECONDS or until its input ends. Then prints JSON, with
// histograms in microseconds of the latency, and of how late it noticed that a request was due.
#include "client.h"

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
  char out[MAX_REQUEST], in[4096];
} conns[CONNS];

// Idle connections are reused in FIFO order, so that all of them stay in use.
static struct conn *idle[CONNS];
static long sent, answered, wrong, reconnects, first_alias, start, stop;
static long latency[BUCKETS], lateness[BUCKETS];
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

static void receive(struct conn *c) {
  queue_receive(c->fd, c->in + c->buffered, sizeof c->in - 1 - c->buffered, c - conns);
}

static void dial(struct conn *c) {
  int on = 1;
  struct sockaddr_in server = loopback(0, port);
  c->buffered = 0;
  c->fd = socket(AF_INET, SOCK_STREAM, 0);
  setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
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

static void on_receive(struct conn *c, int bytes, long now) {
  long head_len;
  if (bytes <= 0) redial(c);
  else c->buffered += bytes;
  c->in[c->buffered] = 0;
  char *end = answer_end(c->in, c->in + c->buffered, &head_len);
  if (end) {
    if (!c->due || end != c->in + c->buffered) errx(1, "an answer that was not asked for");
    wrong += !is_redirect(c->in) || !names_alias(c->in, head_len, c->out);
    record(latency, now - c->due);
    c->due = c->buffered = 0;
    idle[answered++ % CONNS] = c;
    if (memmem(c->in, head_len, "Connection: close", 17)) redial(c);
  }
  receive(c);
}

static void wait_and_read(long ns) {
  struct io_uring_cqe *cqe;
  struct __kernel_timespec wait = {ns / 1000000000, ns % 1000000000};
  unsigned head, seen = 0;
  io_uring_submit_and_wait_timeout(&ring, &cqe, 1, &wait, 0);
  io_uring_for_each_cqe(&ring, head, cqe) {
    long now = now_ns();
    seen++;
    // A failed send needs no handling, because the receive on that connection fails too.
    if (cqe->user_data < CONNS) on_receive(conns + cqe->user_data, cqe->res, now);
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
    receive(c);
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
  puts("}");
}
