"""Takes all that a sandbox has of one thing, prints "held", and takes whatever comes free."""
import itertools, os, sys, threading, time

names = itertools.count()
block = b"x" * (1 << 20)


def threads():
    threading.stack_size(32 << 10)
    threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()


def processes():
    os.posix_spawn("/bin/sleep", ["sleep", "3600"], {})


def zombies():
    os.posix_spawn("/bin/true", ["true"], {})


def terminals():
    os.close(os.openpty()[1])


def descriptors():
    os.open("/dev/null", os.O_RDONLY)


def blocks():
    with open(f"{sys.argv[2]}/hog{os.getpid()}", "ab") as file:
        file.write(block)


def inodes():
    os.mknod(f"{sys.argv[2]}/hog{os.getpid()}-{next(names)}")


take, held = globals()[sys.argv[1]], False
while True:
    try:
        take()
    except (OSError, RuntimeError):
        if not held:
            print("held", flush=True)
        held = True
        time.sleep(0.2)
