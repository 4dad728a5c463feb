// What the generators share: the request, the aliases that it asks for, and the check of an answer.
#pragma once
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "ring.h"

enum { ALIAS_LEN = 7, ALIAS_AT = 5, MAX_REQUEST = 512 };

static const char TEMPLATE[] =
    "GET /aaaaaaa HTTP/1.1\r\nHost: s.example\r\n"
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/126.0.0.0 Safari/537.36\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n"
    "Accept-Language: en-US,en;q=0.9\r\nAccept-Encoding: gzip, deflate, br\r\n"
    "Referer: https://news.example.org/\r\nUpgrade-Insecure-Requests: 1\r\n"
    "Sec-Fetch-Mode: navigate\r\nConnection: %s\r\n\r\n";

static char (*aliases)[ALIAS_LEN + 1];
static long alias_count;

// The file is mapped instead of read, so that ten million aliases do not slow each round's start.
static inline void *map_records(const char *path, long size, long *count) {
  int fd = open(path, O_RDONLY);
  long bytes = lseek(fd, 0, SEEK_END);
  void *records = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
  if (records == MAP_FAILED) err(2, "%s", path);
  if (bytes % size) errx(2, "%s: each record must have %ld bytes", path, size);
  *count = bytes / size;
  close(fd);
  return records;
}

static inline void map_aliases(const char *path) {
  aliases = map_records(path, sizeof *aliases, &alias_count);
}

static inline long now_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000L + t.tv_nsec;
}

static inline struct sockaddr_in loopback(int host, int port) {
  return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK + host)}, {0}};
}

// Returns the end of the response that starts at `at`, or NULL if it is not complete yet.
static inline char *answer_end(char *at, const char *limit, long *head_len) {
  char *end = strstr(at, "\r\n\r\n");
  if (!end) return NULL;
  *head_len = end - at;
  char *length = memmem(at, *head_len, "ength: ", 7);
  char *next = end + 4 + (length ? atoi(length + 7) : 0);
  return next > limit ? NULL : next;
}

static inline int is_redirect(const char *answer) { return !memcmp(answer + 9, "302", 3); }

// Every target contains its own alias, so this detects a response meant for another request.
static inline int names_alias(const char *answer, long head_len, const char *request) {
  return memmem(answer, head_len, request + ALIAS_AT, ALIAS_LEN) != NULL;
}

static inline void queue_send(int fd, const char *bytes, int len, long tag) {
  struct io_uring_sqe *sqe = next_sqe();
  io_uring_prep_send(sqe, fd, bytes, len, MSG_NOSIGNAL);
  sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
  sqe->user_data = tag;
}

static inline void queue_receive(int fd, char *room, int len, long tag) {
  struct io_uring_sqe *sqe = next_sqe();
  io_uring_prep_recv(sqe, fd, room, len, 0);
  sqe->ioprio = IORING_RECVSEND_POLL_FIRST;
  sqe->user_data = tag;
}
