/* Protects the extension's relations from the predefined roles that bypass table privileges. */
#ifndef FRESHET_PRIVATE_ACCESS_H
#define FRESHET_PRIVATE_ACCESS_H

/* The table access method of every relation that stores the extension's rows. */
#define PRIVATE_ACCESS_METHOD "freshet_heap"

/* Returns true if `relid` is in the private schema, or is an extension member in schema freshet. */
extern bool is_extension_relation(Oid relid);

/* Installs the ExecutorCheckPerms_hook. Call once, when the library is loaded. */
extern void install_permission_hook(void);

#endif
