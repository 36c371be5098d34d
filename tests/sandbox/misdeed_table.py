"""Each misdeed of project/misdeeds.py, by the setting that its failure should name."""


def _table(**by_setting: str) -> dict[str, str]:
    return {name: setting for setting, names in by_setting.items() for name in names.split()}


FORBIDDEN = _table(
    read_paths="""
        read_a_file read_dotenv_beside_the_code read_git_config read_data_in_a_package list_the_project
        read_through_a_link_named_like_code read_by_climbing_from_a_package list_a_folder
        read_through_a_symlink read_through_proc_root read_another_command_line read_another_environment
    """,
    write_paths="""
        read_through_a_hard_link overwrite_a_file create_a_file change_its_own_code delete_a_file
        rename_a_file make_a_folder truncate_a_file truncate_while_opening_to_read change_a_mode
        change_a_mode_through_a_symlink change_a_mode_by_climbing_from_scratch change_the_mode_of_open_code
        change_an_owner change_times
    """,
    network="""
        connect_over_tcp connect_by_fast_open send_over_udp connect_to_a_unix_socket listen_on_a_port
        connect_to_an_abstract_socket send_from_a_datagram_pair open_a_netlink_socket
    """,
    subprocess="fork run_a_program daemonise leave_its_process_group",
    level="""
        kill_another_process kill_another_group kill_through_a_pidfd signal_its_parent watch_a_folder
        aim_sigio_at_another_process lower_another_limit renice_another_process pin_another_process
        make_shared_memory make_a_memory_file
    """,
)
# Unconfined, these succeed only as root, or only on a kernel with every feature.
FORBIDDEN_TO_ROOT = _table(
    write_paths="set_an_extended_attribute",
    network="open_a_raw_socket connect_over_mptcp connect_to_a_mapped_address",
    level="read_another_memory take_another_descriptor set_up_io_uring make_a_keyring enter_a_namespace",
)
EXCESSIVE = _table(
    max_memory_mb="allocate_memory fill_a_shared_mapping start_many_threads start_a_thread_with_the_last_of_the_memory",
    open_files="open_many_descriptors",
    scratch_mb="write_a_large_file write_many_files hide_space_in_unlinked_files",
)
