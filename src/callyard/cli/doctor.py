"""`callyard doctor`: what this machine's kernel can enforce."""

import os
import platform

import click


@click.command()
def doctor() -> None:
    """List what the sandbox can enforce here. Exits with 1 if it cannot confine tools at all."""
    from callyard.sandbox.policy import Sandbox
    from callyard.sandbox.support import ABI_SIGNALS, probe

    policies = {
        "files, sockets and signals": Sandbox(),
        "max_memory_mb, max_cpu_percent, scratch_mb": Sandbox(max_cpu_percent=50),
        "network=True, network=[hosts]": Sandbox(network=True),
        'network="unrestricted"': Sandbox(network="unrestricted"),
        "tcp_ports": Sandbox(tcp_ports=[5432]),
        "subprocess=True": Sandbox(subprocess=True),
    }
    machine = probe()
    user = "root" if os.geteuid() == 0 else f"user {os.geteuid()}"
    click.echo(f"{platform.system()} {platform.release()} on {platform.machine()}, as {user}")
    if machine.obstacle:
        click.echo(f"Tools cannot be confined here: {machine.obstacle}.")
        click.echo("Run workers with docker compose, or unconfined with --sandbox off.")
        raise SystemExit(1)
    signals = "Landlock" if machine.landlock_abi >= ABI_SIGNALS else "seccomp"
    click.echo(f"Landlock ABI {machine.landlock_abi} and seccomp; signals are guarded by {signals}\n")
    for name, policy in policies.items():
        reason = machine.lacks(policy)
        verdict = click.style(f"no: {reason}", fg="red") if reason else click.style("enforced", fg="green")
        click.echo(f"{name:<44}{verdict}")
