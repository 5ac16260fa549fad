package order

import "encoding/json"

// Field is one of an event's fields.
type Field struct {
	Name   string
	Number bool // otherwise it is text
}

// Fields returns the fields of each type of event.
func Fields() map[string][]Field {
	fields := map[string][]Field{}
	for _, s := range shapes {
		var blank map[string]json.RawMessage
		_ = json.Unmarshal(Event{Type: s.name}.AppendJSON(nil), &blank) // it is always an object
		for _, name := range fieldNames {
			if value, has := blank[name]; has {
				fields[s.name] = append(fields[s.name], Field{Name: name, Number: isNumber(value)})
			}
		}
	}
	return fields
}
