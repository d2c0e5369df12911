"""Runs an operation in a process of its own, and kills it or its target at a chosen step."""

import itertools
import multiprocessing
import os
import signal
import socket
import sys
from contextlib import suppress
from operator import attrgetter

from sqlalchemy import event
from sqlalchemy.orm import Session

from nvmeopf import Service, TargetError
from nvmeopf.spdk.daemon import Daemon
from tests.support.bench import eventually

_FINISHED_FIRST = 3

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__])


def _run(home, operation, arguments, victim, at):
    steps, daemon = itertools.count(), Daemon(home / "targets" / victim)

    def step():
        if next(steps) == at:
            os.kill(os.getpid() if victim == "api" else daemon.pid, signal.SIGKILL)
            eventually(lambda: not daemon.pid)

    def sendall(sock, data, send=socket.socket.sendall):
        """The target has the call, but its answer is not in yet."""
        send(sock, data)
        step()

    def committed(session):
        if session.info.get("wrote"):
            step()

    socket.socket.sendall = sendall
    event.listen(Session, "after_flush", lambda session, _: session.info.update(wrote=True))
    event.listen(Session, "do_orm_execute", lambda s: s.session.info.update(wrote=not s.is_select))
    event.listen(Session, "after_commit", committed)
    with suppress(TargetError):
        attrgetter(operation)(Service(home))(*arguments)
    sys.exit(0 if next(steps) > at else _FINISHED_FIRST)


def interrupted(home, operation, arguments, victim, at):
    """Whether it had as many steps. A step is a write to the store or a call to a target.

    `operation` is a method of the service, and `victim` is "api" or a target's name.
    """
    process = _processes.Process(target=_run, args=(home.path, operation, arguments, victim, at))
    process.start()
    process.join()
    assert process.exitcode in (_FINISHED_FIRST, -signal.SIGKILL if victim == "api" else 0), at
    return process.exitcode != _FINISHED_FIRST
