package listen

import "bytes"

// maxFields is far above what clients and proxies send.
const maxFields = 256

const tooManyFields = "HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n" +
	"the request has too many header fields\n"

// fieldCounter follows the head of one HTTP/1 request. net/http bounds only its bytes, and
// needs twenty times as much memory for a head of tiny fields.
type fieldCounter struct {
	lines      int
	lineLength int
	hasEnded   bool
}

// add takes the next bytes of the request, and reports whether its head is still within maxFields.
func (f *fieldCounter) add(data []byte) bool {
	for !f.hasEnded && f.lines <= maxFields {
		line, rest, isWhole := bytes.Cut(data, []byte("\n"))
		f.lineLength += len(bytes.TrimSuffix(line, []byte("\r")))
		if !isWhole {
			break
		}
		if f.lineLength > 0 {
			f.lines++
		} else {
			f.hasEnded = f.lines > 0 // Blank lines may precede a request.
		}
		data, f.lineLength = rest, 0
	}
	return f.lines <= maxFields
}
