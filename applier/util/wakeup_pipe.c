/* Wakes threads through pipes. Any I/O error is fatal. */
#include "postgres_fe.h"

#include <unistd.h>

#include "common/logging.h"

#include "applier/util/wakeup_pipe.h"

void
create_wakeup_pipe(WakeupPipe *wakeup_pipe)
{
	if (pipe(wakeup_pipe->fds) != 0 || !pg_set_noblock(wakeup_pipe->fds[0]) ||
	    !pg_set_noblock(wakeup_pipe->fds[1]))
		pg_fatal("could not create wakeup pipe: %m");
}

/* EAGAIN means that the pipe is full, so a wakeup is already pending. */
void
wake_thread(const WakeupPipe *wakeup_pipe)
{
	if (write(wakeup_pipe->fds[1], "", 1) < 0 && errno != EAGAIN)
		pg_fatal("could not write to wakeup pipe: %m");
}

void
drain_wakeup_pipe(const WakeupPipe *wakeup_pipe)
{
	char buffer[256];

	if (read(wakeup_pipe->fds[0], buffer, sizeof(buffer)) < 0 && errno != EAGAIN)
		pg_fatal("could not read from wakeup pipe: %m");
}

void
close_wakeup_pipe(const WakeupPipe *wakeup_pipe)
{
	close(wakeup_pipe->fds[0]);
	close(wakeup_pipe->fds[1]);
}
