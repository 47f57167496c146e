# GENERATED

function __runlock_in_command
    contains -- -- (commandline -opc)
end

function __runlock_complete_command
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
end

# Each of clap's rules asks this function, and none is to apply after the `--`.
functions --erase __runlock_needs_subcommand
functions --copy __fish_runlock_needs_command __runlock_needs_subcommand
function __fish_runlock_needs_command
    not __runlock_in_command; and __runlock_needs_subcommand
end

complete -c runlock -n __runlock_in_command -f -a '(__runlock_complete_command)'
complete -c runlock -n 'not __runlock_in_command; and __fish_seen_subcommand_from stop break' -f -a '(runlock status --ids 2>/dev/null)'
