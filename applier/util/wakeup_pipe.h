/* A non-blocking pipe with which one thread interrupts another thread's poll(). */
#ifndef FRESHET_APPLIER_WAKEUP_PIPE_H
#define FRESHET_APPLIER_WAKEUP_PIPE_H

/* The waiting thread polls fds[0], and other threads write to fds[1]. */
typedef struct WakeupPipe
{
	int fds[2];
} WakeupPipe;

/* Opens both ends of wakeup_pipe. */
extern void create_wakeup_pipe(WakeupPipe *wakeup_pipe);

/* Wakes the thread that polls wakeup_pipe. A signal handler may call it. */
extern void wake_thread(const WakeupPipe *wakeup_pipe);

/* Discards pending wakeups, without blocking. */
extern void drain_wakeup_pipe(const WakeupPipe *wakeup_pipe);

/* Closes both ends of wakeup_pipe. */
extern void close_wakeup_pipe(const WakeupPipe *wakeup_pipe);

#endif
