#ifndef OPF_THREAD_H
#define OPF_THREAD_H

/*
 * Starts a library's own thread: detached, and taking none of the application's signals. Returns 0
 * or a negative errno.
 */
int opf_thread_start(void *(*run)(void *argument), void *argument);

#endif
