# Turns Markdown tables into definition lists, which fit a terminal of any width.

!/^\|/ { row = 0; print; next }

{
	gsub(/^\| *| *\|$/, "")
	count = split($0, cells, / +\| +/)
}

++row == 1 { split($0, headings, / +\| +/) }

row > 2 {
	printf "%s\n: ", cells[1]
	for (i = 2; i <= count; i++)
		printf "%s%s: %s", (i > 2 ? "  \n    " : ""), headings[i], cells[i]
	print "\n"
}
