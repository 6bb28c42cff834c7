# Turns a help text into man macros. An indented term and its text are a tagged paragraph.

function escape(text) {
	gsub(/\\/, "\\\\e", text)
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	return "\\&" text
}

function paragraph() {
	if (state != "text")
		print ".PP"
	state = "text"
}

/^$/ { state = ""; next }

sub(/^Usage: /, "") || (state == "usage" && sub(/^ +/, "")) {
	print (state == "usage" ? ".br" : ".PP")
	print "\\fB" escape($0) "\\fR"
	state = "usage"
	next
}

/^  postern / { print ".IP"; print escape(substr($0, 3)); state = ""; next }

match($0, /^  (-[a-z], )?--[a-z0-9-]+( [A-Z][][A-Z:=]+)? /) || match($0, /^  [^ ]+( [^ ]+)*  /) {
	term = substr($0, 3, RLENGTH - 2)
	$0 = substr($0, RLENGTH + 1)
	sub(/ +$/, "", term)
	print ".TP"
	print "\\fB" escape(term) "\\fR"
	state = "term"
}

{
	if (state != "term" || (term == "" && !/^ /))
		paragraph()
	term = ""
	sub(/^ +/, "")
	print escape($0)
}
