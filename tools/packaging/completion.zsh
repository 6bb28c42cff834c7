#compdef postern
# Commands and options are read from postern's help.

local program=${(Q)${words[1]/#\~\//$HOME/}} line text
local -a lines specs match mbegin mend
setopt local_options extended_glob

# The first column of a listing.
_postern_names() {
	local -a names=(${${${(f)"$($program $1 2>/dev/null)"}[2,-1]}%% *})
	compadd -a names
}

_postern_value() {
	case $1 in
	*PRESET*) _postern_names presets ;;
	*SANDBOX* | OTHER) ((EUID)) || _postern_names ls ;;
	USER*) _users ;;
	IFACE) _net_interfaces ;;
	PID) _pids ;;
	*FILE* | PATH) _files ;;
	*) _message $1 ;;
	esac
}

if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
	specs=(${(f)"$($program --help | sed -n '/^Commands:/,/^$/s/^  \([^ ]*\)  */\1:/p')"})
	_describe command specs
	return
fi

local -i dashes=$words[(i)--]
if ((dashes < CURRENT)); then
	shift $dashes words
	((CURRENT -= dashes))
	_normal
	return
fi

lines=(${(f)"$($program help $words[2] 2>/dev/null)"})
for line in $lines; do
	[[ $line == (#b)'  '(-[a-z], |)(--[a-z0-9-]##)( [A-Z][][A-Z:=]##|)' '##(*) ]] || continue
	local short=${match[1]%, } long=$match[2] value=${${match[3]# }%%[^A-Z]*}
	text="[${match[4]//(#m)[][:\\]/\\$MATCH}]${value:+:${value}:{_postern_value $value\}}"
	specs+=("*$long$text" ${short:+"*$short$text"})
done
[[ $lines[1] == *--json* && $specs != *\*--json* ]] && specs+=('--json[print JSON]')

local usage=$lines[1]
shift words
((CURRENT--))
_arguments $specs '--help[explain this command]' '*:operand:{_postern_value $usage}'
