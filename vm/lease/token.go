package lease

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// This file finds lease tokens in a request, and puts secrets in their place.

// maxTokens bounds the distinct tokens that are looked for in one request.
const maxTokens = 16

func tokensIn(req *http.Request) []string {
	tokens := appendTokens(nil, req.RequestURI)
	for _, values := range req.Header {
		tokens = appendHeaderTokens(tokens, values)
	}
	return tokens
}

func appendHeaderTokens(tokens, values []string) []string {
	for _, value := range values {
		if pair, ok := decodeBasic(value); ok {
			value = pair
		}
		tokens = appendTokens(tokens, value)
	}
	return tokens
}

func appendTokens(tokens []string, text string) []string {
	for len(tokens) < maxTokens {
		start := strings.Index(text, tokenPrefix)
		if start < 0 || len(text)-start < tokenLength {
			break
		}
		token := text[start : start+tokenLength]
		if strings.Trim(token[len(tokenPrefix):], "abcdefghijklmnopqrstuvwxyz234567") == "" && !slices.Contains(tokens, token) {
			tokens = append(tokens, token)
		}
		text = text[start+len(tokenPrefix):]
	}
	return tokens
}

// dropPrefixes leaves each lease's bare token where the request has it with a credential's prefix.
func dropPrefixes(req *http.Request, leases []*lease) {
	for _, l := range leases {
		for _, c := range l.credentials {
			if c.Prefix == "" {
				continue
			}
			for i, value := range req.Header[c.Header] {
				if pair, ok := decodeBasic(value); !ok {
					req.Header[c.Header][i] = strings.ReplaceAll(value, c.Prefix+l.Token, l.Token)
				} else if bare := strings.ReplaceAll(pair, c.Prefix+l.Token, l.Token); bare != pair {
					req.Header[c.Header][i] = basicScheme + base64.StdEncoding.EncodeToString([]byte(bare))
				}
			}
		}
	}
}

const basicScheme = "Basic "

func isBasic(value string) bool {
	return len(value) > len(basicScheme) && strings.EqualFold(value[:len(basicScheme)], basicScheme)
}

func decodeBasic(value string) (string, bool) {
	if !isBasic(value) {
		return "", false
	}
	pair, err := base64.RawStdEncoding.DecodeString(strings.Trim(value[len(basicScheme):], " ="))
	return string(pair), err == nil
}

// carries reports whether the token is where the credential wants it.
func (c compiledCredential) carries(req *http.Request, token string) bool {
	if c.Query != "" {
		return c.queryIndex(strings.Split(req.URL.RawQuery, "&"), token) >= 0
	}
	return c.headerIndex(req, token) >= 0
}

func (c compiledCredential) queryIndex(pairs []string, token string) int {
	return slices.IndexFunc(pairs, func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		return name == c.Query && value == token
	})
}

func (c compiledCredential) headerIndex(req *http.Request, token string) int {
	return slices.IndexFunc(req.Header[c.Header], func(value string) bool {
		if pair, ok := decodeBasic(value); ok {
			value = pair
		}
		return strings.Contains(value, token)
	})
}

func (u use) attach(req *http.Request, secret Secret, scrubber *Scrubber) error {
	c, token := u.credential, u.lease.Token
	scrubber.addSecret(c, secret, token)
	if c.SigV4 {
		return signAgain(req, secret, u.lease.sandbox.bodyBudget)
	}
	if c.Query != "" {
		pairs := strings.Split(req.URL.RawQuery, "&")
		if i := c.queryIndex(pairs, token); i >= 0 {
			pairs[i] = strings.TrimSuffix(pairs[i], token) + url.QueryEscape(secret.reveal())
			req.URL.RawQuery = strings.Join(pairs, "&")
		}
		return nil
	}
	i := c.headerIndex(req, token)
	if i < 0 {
		return nil // the guest marked the header as hop-by-hop, and it is gone
	}
	if c.SendIn != "" {
		req.Header.Del(c.Header)
		if strings.EqualFold(c.SendIn, "Authorization") {
			req.Header.Set(c.SendIn, "Bearer "+secret.reveal())
		} else {
			req.Header.Set(c.SendIn, secret.reveal())
		}
		return nil
	}
	value := &req.Header[c.Header][i]
	pair, ok := decodeBasic(*value)
	if !ok {
		*value = strings.Replace(*value, token, secret.reveal(), 1)
		return nil
	}
	// Some clients give the token as both the user and the password.
	swapped := base64.StdEncoding.EncodeToString([]byte(strings.Replace(pair, token, secret.reveal(), 2)))
	scrubber.add(swapped, base64.StdEncoding.EncodeToString([]byte(pair)))
	*value = basicScheme + swapped
	return nil
}
