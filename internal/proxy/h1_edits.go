package proxy

import "bytes"

// headEdits are all the changes that a request's head ever gets.
type headEdits struct {
	// proxied takes the origin out of the target, and drops the headers that are meant for the proxy.
	proxied bool
	// authority, if set, replaces the Host.
	authority string
	// stayHTTP1 drops an offer to upgrade to HTTP/2. If the server took it, all later calls would pass unseen.
	stayHTTP1 bool
}

// apply appends the edited head to b.
func (e headEdits) apply(b, head []byte) []byte {
	line, fields, _ := bytes.Cut(bytes.TrimLeft(head, "\r\n"), []byte{'\n'})
	if _, rest, absolute := bytes.Cut(line, []byte("://")); e.proxied && absolute {
		b = append(b, line[:bytes.IndexByte(line, ' ')+1]...)
		if line = rest[bytes.IndexAny(rest, "/? "):]; line[0] != '/' {
			b = append(b, '/')
		}
	}
	b = append(append(b, line...), '\n')
	kept := true
	for line := range bytes.Lines(fields) {
		switch {
		case !kept && (line[0] == ' ' || line[0] == '\t'): // a folded line goes with its header
		case e.proxied && (hasName(line, "proxy-connection:") || hasName(line, "proxy-authorization:")), e.stayHTTP1 && hasName(line, "upgrade:"):
			kept = false
		case e.authority != "" && hasName(line, "host:"):
			b, kept = append(append(append(b, line[:len("host:")]...), " "+e.authority...), "\r\n"...), false
		default:
			b, kept = append(b, line...), true
		}
	}
	return b
}

func hasName(line []byte, name string) bool {
	return len(line) >= len(name) && line[0]|0x20 == name[0] && bytes.EqualFold(line[:len(name)], []byte(name))
}
