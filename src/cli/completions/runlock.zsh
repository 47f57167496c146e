#compdef runlock

# Outside a function, clap's script would start to complete as soon as it is autoloaded.
() {
# GENERATED
}
functions[_runlock_own]=$functions[_runlock]

_runlock() {
    local dashes=${words[(ie)--]}
    local takes_ids=${words[(i)(stop|break)]}
    if (( dashes < CURRENT )); then
        shift $dashes words
        (( CURRENT -= dashes ))
        _normal
    elif (( takes_ids < CURRENT )) && [[ $PREFIX != -* && $words[CURRENT-1] != --* ]]; then
        compadd -- ${(f)"$(command runlock status --ids 2>/dev/null)"}
    else
        _runlock_own "$@"
    fi
}

if [ "$funcstack[1]" = "_runlock" ]; then
    _runlock "$@"
fi
