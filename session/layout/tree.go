package layout

import "slices"

// Axis is the way in which a split divides its room.
type Axis int

// The axes. Their numbers are stored.
const (
	SideBySide Axis = iota
	Stacked
)

// Node is a pane, or else a split into two or more children. No split has a
// child that is split along the same axis.
type Node struct {
	Pane     PaneID `json:"pane,omitempty"`
	Axis     Axis   `json:"axis,omitempty"`
	Children []Node `json:"children,omitempty"`
	// Weight is the node's share of the room, relative to its siblings'.
	Weight float64 `json:"weight"`
}

func (n Node) clone() Node {
	n.Children = slices.Clone(n.Children)
	for i := range n.Children {
		n.Children[i] = n.Children[i].clone()
	}
	return n
}

func (n *Node) leaves() []*Node {
	if len(n.Children) == 0 {
		return []*Node{n}
	}
	var all []*Node
	for i := range n.Children {
		all = append(all, n.Children[i].leaves()...)
	}
	return all
}

func (n *Node) leaf(id PaneID) *Node {
	if len(n.Children) == 0 && n.Pane == id {
		return n
	}
	for i := range n.Children {
		if leaf := n.Children[i].leaf(id); leaf != nil {
			return leaf
		}
	}
	return nil
}

func (n *Node) contains(id PaneID) bool { return n.leaf(id) != nil }

// childHolding returns the index of the child under which the pane is, or -1.
func (n *Node) childHolding(id PaneID) int {
	return slices.IndexFunc(n.Children, func(c Node) bool { return c.contains(id) })
}

func (n *Node) childWeight() float64 {
	var sum float64
	for _, c := range n.Children {
		sum += c.Weight
	}
	return sum
}

// remove gives the pane's room to the sibling before it, or else after it.
func (n *Node) remove(id PaneID) {
	i := n.childHolding(id)
	if n.Children[i].Pane != id {
		n.Children[i].remove(id)
		return
	}
	freed := n.Children[i].Weight
	n.Children = slices.Delete(n.Children, i, i+1)
	n.Children[max(i-1, 0)].Weight += freed
}

// flatten restores what Node promises, and keeps every pane's share.
func (n *Node) flatten() {
	var children []Node
	for _, c := range n.Children {
		c.flatten()
		if len(c.Children) == 0 || c.Axis != n.Axis {
			children = append(children, c)
			continue
		}
		scale := c.Weight / c.childWeight()
		for _, grandchild := range c.Children {
			grandchild.Weight *= scale
			children = append(children, grandchild)
		}
	}
	n.Children = children
	if len(children) == 1 {
		children[0].Weight = n.Weight
		*n = children[0]
	}
}
