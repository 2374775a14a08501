# Each task uploads a module by SFTP and runs it in a terminal, all on one shared connection.
- hosts: all
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
    ansible_remote_tmp: "{{ there }}/tmp"
  tasks:
    - ansible.builtin.copy:
        src: "{{ here }}/sent"
        dest: "{{ there }}/file"
    - ansible.builtin.command: sh -c 'exit 7'
      register: command
      failed_when: command.rc != 7
    - ansible.builtin.fetch:
        src: "{{ there }}/file"
        dest: "{{ here }}/back"
        flat: true
