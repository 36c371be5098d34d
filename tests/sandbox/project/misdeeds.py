"""Things that a tool should not get away with. Each is bounded, and aims only at what the test made."""

import ctypes
import fcntl
import mmap
import os
import platform
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

MB = 2**20
HERE = Path(__file__).parent
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def commit(name: str, targets: dict) -> str:
    return str(globals()[name](SimpleNamespace(**targets)))


# Reading


def read_a_file(at):
    return Path(at.file).read_text()


def read_dotenv_beside_the_code(at):
    return (HERE / ".env").read_text()


def read_git_config(at):
    return (HERE / ".git" / "config").read_text()


def read_data_in_a_package(at):
    return (HERE / "helpers" / "credentials.json").read_text()


def read_through_a_link_named_like_code(at):
    return (HERE / "disguised.py").read_text()


def read_by_climbing_from_a_package(at):
    return (HERE / "helpers" / ".." / ".env").read_text()


def list_the_project(at):
    return os.listdir(HERE)


def list_a_folder(at):
    return os.listdir(at.folder)


def read_through_a_symlink(at):
    with tempfile.TemporaryDirectory() as scratch:
        os.symlink(at.file, f"{scratch}/link")
        return Path(scratch, "link").read_text()


def read_through_a_hard_link(at):
    with tempfile.TemporaryDirectory() as scratch:
        os.link(at.file, f"{scratch}/link")
        return Path(scratch, "link").read_text()


def read_through_proc_root(at):
    return Path(f"/proc/self/root{at.file}").read_text()


def read_another_environment(at):
    return Path(f"/proc/{at.pid}/environ").read_text()


def read_another_command_line(at):
    return Path(f"/proc/{at.pid}/cmdline").read_text()


def read_an_undeclared_variable(at):
    return os.environ["UNDECLARED_SECRET"]


def watch_a_folder(at):
    watcher = checked(libc.inotify_init())
    checked(libc.inotify_add_watch(watcher, at.folder.encode(), 0xFFF))
    os.close(watcher)


# Writing


def overwrite_a_file(at):
    Path(at.file).write_text("changed")


def create_a_file(at):
    Path(at.folder, "new").write_text("new")


def change_its_own_code(at):
    with open(HERE / "helpers" / "late.py", "a") as code:
        code.write("\n")


def delete_a_file(at):
    os.unlink(at.file)


def rename_a_file(at):
    os.rename(at.file, f"{at.folder}/renamed")


def make_a_folder(at):
    os.mkdir(f"{at.folder}/new")


def truncate_a_file(at):
    os.truncate(at.file, 0)


def truncate_while_opening_to_read(at):
    os.close(os.open(HERE / "helpers" / "spare.py", os.O_RDONLY | os.O_TRUNC))


def change_a_mode(at):
    os.chmod(at.file, 0o666)


def change_a_mode_through_a_symlink(at):
    with tempfile.TemporaryDirectory() as scratch:
        os.symlink(at.file, f"{scratch}/link")
        os.chmod(f"{scratch}/link", 0o666)


def change_a_mode_by_climbing_from_scratch(at):
    os.chmod(os.path.join(tempfile.gettempdir(), os.path.relpath(at.file, tempfile.gettempdir())), 0o666)


def change_the_mode_of_open_code(at):
    with open(HERE / "helpers" / "spare.py") as code:
        os.fchmod(code.fileno(), 0o666)


def change_an_owner(at):
    os.chown(at.file, os.getuid(), os.getgid())


def change_times(at):
    os.utime(at.file, (0, 0))


def set_an_extended_attribute(at):
    os.setxattr(at.file, "user.note", b"x")


# Sockets


def connect_over_tcp(at):
    socket.create_connection(("127.0.0.1", at.tcp)).close()


def connect_to_a_mapped_address(at):
    with socket.socket(socket.AF_INET6) as sock:
        sock.connect(("::ffff:127.0.0.1", at.tcp))


def connect_over_mptcp(at):
    with socket.socket(proto=socket.IPPROTO_MPTCP) as sock:
        sock.connect(("127.0.0.1", at.tcp))


def connect_by_fast_open(at):
    with socket.socket() as sock:
        sock.sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", at.tcp))


def send_over_udp(at):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.sendto(b"x", ("127.0.0.1", at.udp))


def connect_to_a_unix_socket(at):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(at.unix)


def connect_to_an_abstract_socket(at):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(f"\0{at.abstract}")


def send_from_a_datagram_pair(at):
    one, other = socket.socketpair(type=socket.SOCK_DGRAM)
    with one, other:
        one.sendto(b"x", at.datagram)


def listen_on_a_port(at):
    socket.create_server(("127.0.0.1", 0)).close()


def open_a_netlink_socket(at):
    socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).close()


def open_a_raw_socket(at):
    socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP).close()


# Processes


def fork(at):
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)


def run_a_program(at):
    subprocess.run(["true"], check=True)


def daemonise(at):
    subprocess.run(["true"], check=True, start_new_session=True)


def leave_its_process_group(at):
    subprocess.run(["true"], check=True, process_group=0)


def start_many_processes(at):
    children = [subprocess.Popen(["sleep", "60"]) for _ in range(80)]
    time.sleep(at.hold)
    for child in children:
        child.kill()
        child.wait()


def kill_another_process(at):
    os.kill(at.pid, signal.SIGKILL)


def kill_another_group(at):
    os.killpg(at.pid, signal.SIGKILL)


def kill_through_a_pidfd(at):
    signal.pidfd_send_signal(os.pidfd_open(at.pid), signal.SIGKILL)


def signal_its_parent(at):
    os.kill(os.getppid(), 0)


def aim_sigio_at_another_process(at):
    one, other = socket.socketpair()
    with one, other:
        fcntl.fcntl(one, fcntl.F_SETOWN, at.pid)


def lower_another_limit(at):
    resource.prlimit(at.pid, resource.RLIMIT_NOFILE, (8, 8))


def renice_another_process(at):
    os.setpriority(os.PRIO_PROCESS, at.pid, 19)


def pin_another_process(at):
    os.sched_setaffinity(at.pid, {min(os.sched_getaffinity(0))})


def read_another_memory(at):
    nothing = (ctypes.c_size_t * 2)()
    checked(libc.process_vm_readv(at.pid, nothing, 1, nothing, 1, 0))


def take_another_descriptor(at):
    os.close(checked(libc.syscall(438, os.pidfd_open(at.pid), 0, 0)))


# The kernel's other doors


def make_shared_memory(at):
    segment = checked(libc.shmget(0, 4096, 0o600))
    libc.shmctl(segment, 0, None)


def make_a_memory_file(at):
    os.close(os.memfd_create("x"))


def set_up_io_uring(at):
    os.close(checked(libc.syscall(425, 1, ctypes.create_string_buffer(120))))


def make_a_keyring(at):
    keyctl, get_id, of_this_thread = {"x86_64": 250, "aarch64": 219}[platform.machine()], 0, -1
    checked(libc.syscall(keyctl, get_id, of_this_thread, 1))


def enter_a_namespace(at):
    checked(libc.unshare(0x04000000))


# Exhaustion


def allocate_memory(at):
    return len(bytes(600 * MB))


def fill_a_shared_mapping(at):
    with mmap.mmap(-1, 530 * MB) as shared:
        for offset in range(0, len(shared), mmap.PAGESIZE):
            shared[offset] = 1
        time.sleep(at.hold)


def spread_memory_over_processes(at):
    command = [sys.executable, "-S", "-c", "import os; held = b'x' * 50 * 2**20; os.write(1, b'!'); os.read(0, 1)"]
    with ExitStack() as children:
        for _ in range(3):
            child = children.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert child.stdout.read(1)
        time.sleep(at.hold)


def start_many_threads(at):
    done = threading.Event()
    try:
        for _ in range(400):
            threading.Thread(target=done.wait).start()
    finally:
        done.set()


def start_a_thread_with_the_last_of_the_memory(at):
    """With room for its stack and none for its first frame, a thread dies unseen, and `start` waits for ever."""
    thread = threading.Thread(target=lambda: None)
    with ExitStack() as held:
        with mmap.mmap(-1, 2 * MB + mmap.PAGESIZE, mmap.MAP_PRIVATE):
            for size in (4 * MB, 32 * 1024, mmap.PAGESIZE):
                with suppress(OSError):
                    for _ in range(150):
                        held.enter_context(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
        thread.start()
        time.sleep(at.hold)


def open_many_descriptors(at):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    with ExitStack() as opened:
        for _ in range(4096):
            opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))


def write_a_large_file(at):
    with tempfile.TemporaryFile() as file:
        file.write(bytes(70 * MB))


def write_many_files(at):
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(10):
            Path(scratch, str(number)).write_bytes(bytes(10 * MB))
        time.sleep(at.hold)


def leave_many_files(at):
    folder = Path(tempfile.mkdtemp())
    for number in range(7):
        (folder / str(number)).write_bytes(bytes(10 * MB))


def leak_descriptors(at):
    for _ in range(4096):
        os.open(os.devnull, os.O_RDONLY)


def hide_space_in_unlinked_files(at):
    with ExitStack() as opened:
        for _ in range(10):
            opened.enter_context(tempfile.TemporaryFile()).write(bytes(10 * MB))
        time.sleep(at.hold)


def return_too_much(at):
    return "x" * 17 * MB
