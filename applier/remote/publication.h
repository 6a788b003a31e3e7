/* Maintenance of the publication in a remote source database. */
#ifndef FRESHET_APPLIER_PUBLICATION_H
#define FRESHET_APPLIER_PUBLICATION_H

#include "applier/remote/remote_state.h"

/*
 * Runs the DDL that the publication needs, and records any DDL error in the engine for a later
 * retry. Returns false if a poll or an engine call fails, or if needs_publication is set and the
 * publication is missing.
 */
extern bool maintain_publication(Receiver *receiver, bool needs_publication);

#endif
