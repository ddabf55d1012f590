package stdio

import (
	"errors"
	"regexp"
	"strings"
)

// Windows runs a batch file, such as npx.cmd, through cmd.exe. That ignores the backslashes by which Go quotes
// arguments, and gives a meaning to & | < > ^ % and !. So an argument could end early, or start another program.

var (
	// batchFile allows dots and spaces at the end, which Windows drops from a name.
	batchFile = regexp.MustCompile(`(?i)\.(cmd|bat)[. ]*$`)
	// plainArgument stays bare, because scripts compare such a one with "%1".
	plainArgument = regexp.MustCompile(`^[\w#$*+./:?@\\-]*[\w#$*+./:?@-]$`)
	// beforeQuote finds each quote, and the end, with the backslashes before it.
	beforeQuote = regexp.MustCompile(`(\\*)("|$)`)
)

// batchCommandLine returns the command line by which cmd.exe runs a batch file, and hands it the arguments as text.
func batchCommandLine(script string, args []string) (string, error) {
	words := []string{`"` + script + `"`}
	for _, arg := range args {
		if !plainArgument.MatchString(arg) {
			// A doubled quote is one quote for the program that the script starts, and keeps cmd.exe inside the quotes.
			arg = `"` + beforeQuote.ReplaceAllString(arg, "$1$1$2$2") + `"`
		}
		words = append(words, arg)
	}
	line := strings.Join(words, " ")
	if strings.ContainsAny(line, "\r\n\x00") || strings.Contains(script, `"`) {
		return "", errors.New(`cmd.exe cannot pass a line break to a batch file; put that value into "env", or start the program itself`)
	}
	// Nothing escapes a "%". But "%cd:~,%" expands to nothing, and keeps the "%" before it from starting a name.
	line = strings.ReplaceAll(line, "%", "%%cd:~,%")
	// That needs /e:ON. With /v:OFF a "!" is text, /d skips the registry's AutoRun, and /s removes just the outer quotes.
	return `cmd.exe /e:ON /v:OFF /d /s /c "` + line + `"`, nil
}
