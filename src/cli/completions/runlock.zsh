#compdef runlock

# Outside a function, clap's script would start to complete as soon as it is autoloaded.
() {
# GENERATED
}
functions[_runlock_own]=$functions[_runlock]

# Clap's script knows where an id goes, and has no words to offer there.
zstyle -e ':completion:*:runlock-command-(stop|break):argument-*' fake \
    'reply=($(command runlock status --ids 2>/dev/null))'

_runlock() {
    local dashes=${words[(ie)--]}
    if (( dashes < CURRENT )); then
        shift $dashes words
        (( CURRENT -= dashes ))
        _normal
    else
        _runlock_own "$@"
    fi
}

if [ "$funcstack[1]" = "_runlock" ]; then
    _runlock "$@"
fi
