# shellcheck shell=bash
# Completion for postern. Commands and options are read from its help.

_postern_commands() {
	"$1" --help | sed -n '/^Commands:/,/^$/s/^  \([^ ]*\) .*/\1/p'
}

# The first column of a listing.
_postern_names() {
	"$1" "$2" 2>/dev/null | awk 'NR > 1 { print $1 }'
}

_postern_candidates() {
	local program=$1 current=$2 previous=$3 help
	if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then
		_postern_commands "$program"
		return
	fi
	help=$("$program" help "${COMP_WORDS[1]}" 2>/dev/null) || return

	local value="  ($previous|$previous, --[a-z-]+|-[a-z], $previous) ([A-Z]+)" wanted
	if [[ $previous =~ ^-[a-z-]+$ && $help =~ $value ]]; then
		wanted=${BASH_REMATCH[2]}
	elif [[ $current == -* ]]; then
		sed -nE -e '1s/.*(--json).*/\1/p' -e 's/^  (-[a-z], )?(--[a-z0-9-]+).*/\2/p' <<<"$help"
		echo --help
		return
	else
		wanted=${help%%$'\n'*}
	fi
	case $wanted in
	*' job start '*) ((COMP_CWORD > 2)) || printf '%s\n' start finish ;;
	*PRESET*) _postern_names "$program" presets ;;
	*SANDBOX* | OTHER) ((EUID)) || _postern_names "$program" ls ;;
	USER) compgen -u ;;
	esac
}

# With no candidate, the shell completes a file's name.
_postern() {
	local program=${1/#\~\//$HOME/} i word
	COMPREPLY=()
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$2")
		return 0
	done
	while read -r word; do
		[[ $word != "$2"* ]] || COMPREPLY+=("$word")
	done < <(_postern_candidates "$program" "$2" "$3" | sort -u)
}

complete -o default -F _postern postern
