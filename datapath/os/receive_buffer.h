#ifndef OPF_RECEIVE_BUFFER_H
#define OPF_RECEIVE_BUFFER_H

/*
 * Lets a TCP socket take several windows at once, as far as the system allows. Linux sizes the
 * buffer by the round trip, which on a short link leaves less than one batch. It takes no memory
 * until used.
 */
void opf_receive_buffer_widen(int fd);

#endif
